"""Hugging Face models on samebit's ops. Importing this package does not import transformers."""

from samebit._models.patching import patch
from samebit._models.sampler import Sampler

__all__ = ["Sampler", "patch"]
