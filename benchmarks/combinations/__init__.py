"""Coverage of the intervals where designs and outcome types combine."""
