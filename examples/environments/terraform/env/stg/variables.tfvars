log_days = 7
