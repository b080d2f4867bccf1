from tests.built_ins.kit import DATA_AND_MODELS, Conformance, each_of


@each_of(DATA_AND_MODELS)
class TestDataAndModels(Conformance):
    pass
