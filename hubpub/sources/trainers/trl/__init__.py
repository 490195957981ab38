"""TRL and the transformers Trainer."""
