"""The commands that diagnose and advise: doctor, why, advise and report."""
