"""Figures and attention views, shared by notebooks and pages."""
