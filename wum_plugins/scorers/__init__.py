import wum
from wum_plugins.scorers import measures

COMPONENTS: list[type[wum.Component]] = [
    measures.ConfidenceScorer,
    measures.LiftScorer,
    measures.MutualInformationScorer,
    measures.ExpectedMutualInformationScorer,
]
