"""What logged metrics mean: which is the reward or the step, and which rows are the same."""
