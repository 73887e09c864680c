log_days = 365
