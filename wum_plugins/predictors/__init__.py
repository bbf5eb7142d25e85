import wum
from wum_plugins.predictors import baselines, blend

COMPONENTS: list[type[wum.Component]] = [
    blend.BlendPredictor,
    baselines.MarkovPredictor,
    baselines.PopularityPredictor,
]
