import torch
from torch.nn.functional import normalize

from diptych.data.records import MODALITIES
from diptych.models.fusion.euclidean_embedding import EuclideanEmbedding
from diptych.models.fusion.score_fusion import ScoreFusion
from diptych.training.fusion import fit_score_fusion, select_embedding


def build_pooled_pairs(record_count, noise_stds):
    """Return random features. Each text feature is the image feature plus Gaussian noise."""
    images = {name: normalize(torch.randn(record_count, 16)) for name in noise_stds}
    texts = {name: normalize(images[name] + std * torch.randn(record_count, 16)) for name, std in noise_stds.items()}
    images["mean"] /= 4
    texts["mean"] /= 4
    return {"images": images, "texts": texts}


def score_by_recall_at_1(images, texts):
    recall = float((torch.cdist(images, texts).argmin(1) == torch.arange(len(images))).float().mean())
    return recall, recall


def fit_embedding(train_noise_stds=None, **noise_stds):
    torch.manual_seed(0)
    train = build_pooled_pairs(100, noise_stds | (train_noise_stds or {}))
    val = build_pooled_pairs(80, noise_stds)
    fusion = fit_score_fusion(train, val, torch.arange(100)[:, None], torch.arange(80)[:, None], is_siglip_frozen=True)
    return select_embedding(fusion, val, score_by_recall_at_1), val


def fit_weights(train_noise_stds=None, **noise_stds):
    embedding, _ = fit_embedding(train_noise_stds, **noise_stds)
    return embedding.fusion.weights.to_dict()


def test_squared_distance_is_a_constant_minus_twice_the_score():
    selected, val = fit_embedding(mean=0.3, network=0.4, zero_shot=9)
    weights = selected.fusion.weights.to_dict() | {"hub": 0.7, "typical": 5}
    fitted = EuclideanEmbedding(selected.fusion.with_weights(weights))
    fitted.fit(val)
    loaded = EuclideanEmbedding(ScoreFusion())
    loaded.load_state_dict(fitted.state_dict())
    scores = sum(weight * loaded.fusion.compute_term_scores(name, val) for name, weight in weights.items())
    distances = torch.cdist(*(loaded(modality, val[modality]) for modality in MODALITIES))
    assert (distances.square() * loaded.scale**2 + 2 * scores).std() < 1e-3


def test_informative_term_gets_the_larger_weight():
    weights = fit_weights(mean=9, network=0.2, zero_shot=9)
    assert weights["network"] > weights["mean"]


def test_network_gains_no_weight_by_memorizing_training_pairs():
    assert fit_weights({"network": 0}, mean=0.2, network=9, zero_shot=9)["network"] < 1.5


def test_zero_shot_baseline_is_selected_if_it_is_best():
    assert fit_weights(mean=9, network=9, zero_shot=0.1) == {"zero_shot": 1}
