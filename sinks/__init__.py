"""Where rows are kept: ClickHouse, its migrations and views, and the Kafka topics."""
