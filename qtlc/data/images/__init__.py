"""Decoding, scaling, corruption and near-duplicate detection of images."""
