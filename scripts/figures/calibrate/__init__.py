"""How often verdicts are wrong and how soon they come, beside stock asv and the first release."""
