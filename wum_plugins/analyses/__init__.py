import wum
from wum_plugins.analyses.audience.analysis import AudienceAnalysis
from wum_plugins.analyses.changes.analysis import ChangesAnalysis
from wum_plugins.analyses.findings.analysis import FindingsAnalysis
from wum_plugins.analyses.goals.analysis import GoalsAnalysis
from wum_plugins.analyses.links.analysis import LinksAnalysis
from wum_plugins.analyses.requests.analysis import RequestsAnalysis
from wum_plugins.analyses.traffic.analysis import TrafficAnalysis

COMPONENTS: list[type[wum.Component]] = [
    TrafficAnalysis,
    ChangesAnalysis,
    FindingsAnalysis,
    GoalsAnalysis,
    LinksAnalysis,
    RequestsAnalysis,
    AudienceAnalysis,
]
