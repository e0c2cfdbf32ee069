"""The answers of why, doctor, advise and report on the screen."""
