"""Goals, schedules, plans and approvals."""
