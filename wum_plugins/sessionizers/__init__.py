import wum
from wum_plugins.sessionizers import referrer, window

COMPONENTS: list[type[wum.Component]] = [referrer.ReferrerSessionizer, window.WindowSessionizer]
