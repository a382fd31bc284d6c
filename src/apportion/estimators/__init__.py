"""Designs and fits. They see games through `apportion.game`, and know nothing of models."""
