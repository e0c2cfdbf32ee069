"""Answers for operators: doctor, why, advise and report."""
