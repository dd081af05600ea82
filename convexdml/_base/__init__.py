"""What every layer stands on: arrays on any device, stored rows, linear algebra and checks."""
