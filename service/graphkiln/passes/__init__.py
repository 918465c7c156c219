"""The passes, in folders by purpose, and what they share. A pass changes its unit in place."""
