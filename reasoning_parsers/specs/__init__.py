"""What a constraint is: request parameters, schemas, their limits, and what a back end cannot enforce."""
