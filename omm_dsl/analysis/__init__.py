"""What can be proved about a spec without playing it, and audits of others' actions."""
