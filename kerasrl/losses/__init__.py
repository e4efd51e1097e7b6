"""Pure functions of tensors. B is the batch, A the actions, K the atoms or quantiles."""
