import wum
from wum_plugins.miners import apriori, projection

COMPONENTS: list[type[wum.Component]] = [projection.ProjectionMiner, apriori.AprioriHybridMiner]
