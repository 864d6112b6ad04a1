//! A seeded model of cards, cables and time.
