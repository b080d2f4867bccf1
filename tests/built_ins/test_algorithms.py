from tests.built_ins.kit import ALGORITHMS, Conformance, each_of


@each_of(ALGORITHMS)
class TestAlgorithms(Conformance):
    pass
