"""What torchpace and the processes under test must agree on. Both ends import it."""
