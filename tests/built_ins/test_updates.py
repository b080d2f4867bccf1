from tests.built_ins.kit import UPDATES, Conformance, each_of


@each_of(UPDATES)
class TestUpdates(Conformance):
    pass
