"""Baselines built from frozen SigLIP 2 and scikit-learn.

Each baseline maps (train, val, test) records to an (images, texts) similarity matrix of the test records.
Hyperparameters are selected on val.
"""

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from diptych.evaluation.metrics import average_directions, score_distance_blocks
from diptych.evaluation.relevance import Relevance
from diptych.models.inputs import get_steps, list_unaugmented_images


def score_similarities(similarities, records, effects=None):
    """Return the per-query metrics of an (images, texts) similarity matrix, as `score_queries` does for embeddings."""
    distances = (similarities.max() - similarities).astype(np.float64)
    rows = np.arange(len(records))
    i2t_blocks = [(rows, distances.copy())]
    t2i_blocks = [(rows, distances.T.copy())]
    return score_distance_blocks(i2t_blocks, t2i_blocks, Relevance.from_records(records), effects=effects)


class Baselines:
    def __init__(self, encoders, dataset):
        self._kind = dataset.kind
        images = list_unaugmented_images(dataset.records)
        texts = [text for record in dataset.records for text in (*get_steps(record), *filter(None, [record.title]))]
        image_vectors = encoders.get_features("siglip-images", images)[:][:, 0].astype(np.float32)
        text_vectors = encoders.get_features("siglip-texts", texts)[:].astype(np.float32)
        self._vectors = dict(zip([item.image for item in images], image_vectors, strict=True))
        self._vectors.update(zip(texts, text_vectors, strict=True))

    def compute_similarities(self, train, val, test):
        """Return the similarity matrix of each baseline that applies to the dataset, by name."""
        images = self._embed_images(test)
        similarities = {"zero-shot": images @ self._embed_texts(test).T}
        titled_texts = self._embed_texts(test, include_title=True)
        if any(record.title for record in test):
            similarities["zero-shot, title + steps"] = images @ titled_texts.T
        if self._kind == "procedure":
            centered_images = normalize(images - self._embed_images(train).mean(0))
            centered_texts = normalize(titled_texts - self._embed_texts(train, include_title=True).mean(0))
            similarities["minus the training mean"] = centered_images @ centered_texts.T
            max_length = max(len(record.images) for record in test)
            if max_length > 1:
                photos = self._concatenate_vectors([record.images for record in test], max_length)
                steps = self._concatenate_vectors(map(get_steps, test), max_length)
                similarities["step i against photo i"] = photos @ steps.T
        elif all(record.labels for record in train):
            similarities.update(self._fit_class_probes(train, val, test))
        return similarities

    def _stack_vectors(self, items):
        return np.stack([self._vectors[item] for item in items])

    def _embed_images(self, records):
        return normalize([self._stack_vectors(record.images).mean(0) for record in records])

    def _embed_texts(self, records, include_title=False):
        means = normalize([self._stack_vectors(get_steps(record)).mean(0) for record in records])
        if include_title:
            means = [mean + self._vectors.get(record.title, 0) for mean, record in zip(means, records, strict=True)]
        return normalize(means)

    def _concatenate_vectors(self, sequences, length):
        """Flatten each sequence's vectors, after truncating or zero-padding it to `length` items."""
        padded = (np.pad(self._stack_vectors(items), ((0, length), (0, 0))) for items in sequences)
        return np.stack([vectors[:length].ravel() for vectors in padded])

    def _fit_class_probes(self, train, val, test):
        """Every candidate below is a [val, test] pair of arrays."""
        tfidf = TfidfVectorizer(analyzer="char", ngram_range=(1, 3)).fit([record.full_text for record in train])
        labels = [record.labels[0] for record in train]

        def compute_tfidf(records):
            return tfidf.transform([record.full_text for record in records])

        def predict_posteriors(featurize):
            probes = [LogisticRegression(C=c, max_iter=300).fit(featurize(train), labels) for c in (1, 10, 100, 1000)]
            return [[probe.predict_proba(featurize(split)) for split in (val, test)] for probe in probes]

        def compute_val_map(candidate):
            return average_directions(score_similarities(candidate[0], val), "map").mean()

        image_candidates = predict_posteriors(self._embed_images)
        text_candidates = predict_posteriors(self._embed_texts) + predict_posteriors(compute_tfidf)
        probe_candidates = (
            [np.log(images @ texts.T) for images, texts in zip(image_posteriors, text_posteriors, strict=True)]
            for image_posteriors in image_candidates
            for text_posteriors in text_candidates
        )
        best_probes = max(probe_candidates, key=compute_val_map)
        cosines = [self._embed_images(split) @ self._embed_texts(split).T for split in (val, test)]
        fused_candidates = (
            [probe_scores + weight * cosine for probe_scores, cosine in zip(best_probes, cosines, strict=True)]
            for weight in (0, 3, 10, 30, 100)
        )
        return {"class probes": best_probes[1], "probes + zero-shot": max(fused_candidates, key=compute_val_map)[1]}
