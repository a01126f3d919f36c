import pytest
from support.retrievers import build_retriever, export_records


@pytest.fixture(scope="session")
def index_directory(report_model, tmp_path_factory):
    return export_records(report_model, tmp_path_factory.mktemp("export"))


@pytest.fixture(scope="session")
def report_retriever(report_model, index_directory):
    return build_retriever(report_model, index_directory)


@pytest.fixture(scope="session")
def query_record(report_model):
    return report_model.dataset.get_split("test")[0]
