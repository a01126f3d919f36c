"""Optional signatures with a team's elliptic-curve key, through model-signing.

The keys come from the environment and never from the config, which is itself stored in MLflow.
"""

import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from diptych.errors import InputError
from diptych.utils import extras

SIGNING_KEY_VARIABLE = "DIPTYCH_SIGNING_KEY"
VERIFY_KEY_VARIABLE = "DIPTYCH_VERIFY_KEY"

_SUPPORTED_CURVES = ("secp256r1", "secp384r1", "secp521r1")


def can_sign() -> bool:
    return bool(os.environ.get(SIGNING_KEY_VARIABLE))


def is_signature_required() -> bool:
    """Return whether unsigned logs and versions are rejected, which holds if either key is configured."""
    return can_sign() or bool(os.environ.get(VERIFY_KEY_VARIABLE))


def sign_content(content: bytes) -> str:
    """Return a Sigstore bundle that `model_signing verify key` accepts for a file with this content."""
    _derive_public_key()  # Raises InputError for an unusable private key.
    config = _import_model_signing().signing.Config()
    signer = config.use_elliptic_key_signer(private_key=os.environ[SIGNING_KEY_VARIABLE])
    with tempfile.TemporaryDirectory() as directory:
        content_path = Path(directory, "subject")
        signature_path = Path(directory, "signature")
        content_path.write_bytes(content)
        signer.sign(content_path, signature_path)
        return signature_path.read_text()


def is_signature_valid(content: bytes, signature: str | None) -> bool:
    """Verify a bundle from `sign_content`. Raises InputError for an unusable key, even if `signature` is None."""
    public_key = _load_public_key()
    return signature is not None and _verify_signature(content, signature, public_key)


@functools.lru_cache(maxsize=256)
def _verify_signature(content: bytes, signature: str, public_key: bytes) -> bool:
    model_signing = _import_model_signing()
    with tempfile.TemporaryDirectory() as directory:
        content_path = Path(directory, "subject")
        signature_path = Path(directory, "signature")
        key_path = Path(directory, "key")
        content_path.write_bytes(content)
        signature_path.write_text(signature)
        key_path.write_bytes(public_key)
        verifier = model_signing.verifying.Config().use_elliptic_key_verifier(public_key=key_path)
        try:
            verifier.verify(content_path, signature_path)
        except Exception:  # A damaged bundle raises many exception types.
            return False
    return True


def _load_public_key() -> bytes:
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    if os.environ.get(VERIFY_KEY_VARIABLE):
        return _read_public_key(VERIFY_KEY_VARIABLE, load_pem_public_key)
    return _derive_public_key()


def _derive_public_key() -> bytes:
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    return _read_public_key(SIGNING_KEY_VARIABLE, lambda pem: load_pem_private_key(pem, password=None).public_key())


def _read_public_key(variable: str, parse_public_key: Callable[[bytes], object]) -> bytes:
    """Return, as PEM, the public key of the key file that the environment variable `variable` names."""
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    try:
        key = parse_public_key(Path(os.environ[variable]).read_bytes())
    except (OSError, TypeError, ValueError):
        key = None
    if not isinstance(key, EllipticCurvePublicKey) or key.curve.name not in _SUPPORTED_CURVES:
        # The value is not quoted: it may be the key itself instead of its path.
        key_type = "unencrypted private" if variable == SIGNING_KEY_VARIABLE else "public"
        raise InputError(f"{variable} must be the path of a PEM file with a P-256, P-384 or P-521 {key_type} key.")
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def _import_model_signing() -> ModuleType:
    extras.require_extra("sign")
    import model_signing

    return model_signing
