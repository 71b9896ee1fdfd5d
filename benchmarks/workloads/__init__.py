"""Each public function here makes one measurement, and returns its figures by name."""
