import wum
from wum_plugins.grammars import contiguous, hypertext

COMPONENTS: list[type[wum.Component]] = [
    contiguous.ContiguousGrammar,
    hypertext.HypertextProbabilisticGrammar,
]
