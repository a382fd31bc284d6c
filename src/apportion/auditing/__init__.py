"""Whether a conclusion survives another question: comparisons of explanations, and the audit."""
