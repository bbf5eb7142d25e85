import wum
from wum_plugins.filters.address_changes import AddressChangeMerger
from wum_plugins.filters.admin import AdminFilter
from wum_plugins.filters.assetless import AssetlessVisitorFilter
from wum_plugins.filters.automation import AutomatedBrowserFilter
from wum_plugins.filters.canonical_urls import CanonicalUrlLabeller
from wum_plugins.filters.channels import ChannelLabeller
from wum_plugins.filters.countries import CountryLabeller
from wum_plugins.filters.crawled_pages import CrawledPageLabeller
from wum_plugins.filters.crawls import CrawlFilter
from wum_plugins.filters.devices import DeviceLabeller
from wum_plugins.filters.excluded_paths import ExcludedPathFilter
from wum_plugins.filters.forms import FormLabeller
from wum_plugins.filters.fragments import FragmentFilter
from wum_plugins.filters.hidden_clicks import HiddenClickDetector
from wum_plugins.filters.hosts import HostLabeller
from wum_plugins.filters.known_bots import KnownBotFilter
from wum_plugins.filters.machine_endpoints import MachineEndpointFilter
from wum_plugins.filters.methods import MethodFilter
from wum_plugins.filters.noise import NoiseFilter
from wum_plugins.filters.page_groups import PageGroupLabeller
from wum_plugins.filters.parameters import ParameterLabeller
from wum_plugins.filters.periodic_requests import PeriodicRequestFilter
from wum_plugins.filters.prefetch import PrefetchFilter
from wum_plugins.filters.referrers import ReferrerLabeller
from wum_plugins.filters.reloads import ReloadFilter
from wum_plugins.filters.returning import ReturningLabeller
from wum_plugins.filters.routers import RouterLabeller
from wum_plugins.filters.scanners import ScannerFilter
from wum_plugins.filters.script_redirects import ScriptRedirectLabeller
from wum_plugins.filters.site_pages import SitePageLabeller
from wum_plugins.filters.speed import SpeedFilter
from wum_plugins.filters.static_files import StaticFileFilter
from wum_plugins.filters.statuses import StatusFilter
from wum_plugins.filters.sub_resources import SubResourceFilter

COMPONENTS: list[type[wum.Component]] = [
    KnownBotFilter,
    RouterLabeller,
    MethodFilter,
    StaticFileFilter,
    StatusFilter,
    ReferrerLabeller,
    MachineEndpointFilter,
    SubResourceFilter,
    AddressChangeMerger,
    ScannerFilter,
    AssetlessVisitorFilter,
    ScriptRedirectLabeller,
    PrefetchFilter,
    FragmentFilter,
    AutomatedBrowserFilter,
    HiddenClickDetector,
    CrawledPageLabeller,
    ParameterLabeller,
    HostLabeller,
    CanonicalUrlLabeller,
    PageGroupLabeller,
    SitePageLabeller,
    FormLabeller,
    ChannelLabeller,
    DeviceLabeller,
    ReturningLabeller,
    CountryLabeller,
    ReloadFilter,
    SpeedFilter,
    CrawlFilter,
    PeriodicRequestFilter,
    AdminFilter,
    ExcludedPathFilter,
    NoiseFilter,
]
