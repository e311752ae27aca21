"""Roll-outs of Gymnasium environments, with a batched path for MuJoCo."""
