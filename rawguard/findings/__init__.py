"""What `rawguard check` and `rawguard run` share: findings, config, ignore comments, baselines, reports."""
