"""Indexes and retrievers of the tiny trained models, without a registry."""

from diptych.data.dataset import Dataset
from diptych.retrieval.retriever import Retriever
from diptych.training.steps.export import export_index


def export_records(trained, directory, records=None, model_directory=None):
    """Index `records` (by default, the whole dataset of `trained`) in `directory`, and return it."""
    dataset = Dataset(records or trained.dataset.records, trained.dataset.kind)
    export_index(dataset, model_directory or trained.model, trained.config, directory)
    return directory


def build_retriever(trained, index_directory, model_directory=None, **options):
    options = {"dataset_source": trained.dataset.source, "data_config": trained.config.data, **options}
    return Retriever(model_directory or trained.model, index_directory, name="sample", version=7, **options)


def get_image_paths(record):
    return [image.location for image in record.images]


def get_hit_ids(result):
    return [hit["id"] for hit in result["results"]]
