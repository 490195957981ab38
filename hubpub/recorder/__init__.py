"""Record a TRL trainer's rollouts from inside its process. Nothing here imports TRL or torch."""
