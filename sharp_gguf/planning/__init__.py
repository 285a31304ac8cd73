"""From options and a target to the wanted text and a frozen plan, with every refusal."""
