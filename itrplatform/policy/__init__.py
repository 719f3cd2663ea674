"""From a fitted rule to each unit's arm, within costs and budgets."""
