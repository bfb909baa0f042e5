"""The intermediate form that every reader produces and every solver takes."""
