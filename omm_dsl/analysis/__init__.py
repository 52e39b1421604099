"""The prover: brackets for the AMF and LMF values, without data."""
