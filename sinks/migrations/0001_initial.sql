-- Rows replace by key, so writing a batch twice is harmless. Read them through views.sql.

CREATE TABLE IF NOT EXISTS event_rows (
    tenant_hash LowCardinality(String),
    run_id String,
    event_id String,
    event LowCardinality(String),
    schema_version UInt32,
    time DateTime64(6, 'UTC') CODEC(Delta, ZSTD),
    received_at DateTime64(6, 'UTC') CODEC(Delta, ZSTD),
    subject_hash String,
    trace_id String,
    request_id String,
    conversation_id String,
    parent_run_id String,
    profile LowCardinality(String),
    release LowCardinality(String),
    prompt_version LowCardinality(String),
    toolset_version LowCardinality(String),
    model_version LowCardinality(String),
    span_id String,
    parent_span_id String,
    step Nullable(UInt32),
    state_version Nullable(UInt64),
    name LowCardinality(String),
    status LowCardinality(String),
    error_code LowCardinality(String),
    duration_ms Nullable(Float64),
    stop_reason LowCardinality(String),
    step_type LowCardinality(String),
    label String,
    result_count Nullable(UInt32),
    resources Map(String, String),
    claims Map(String, String),
    call_id String,
    ordinal Nullable(UInt32),
    attempt Nullable(UInt32),
    argument_digest String,
    result_digest String,
    model LowCardinality(String),
    provider LowCardinality(String),
    temperature Nullable(Float64),
    response_id String,
    tool LowCardinality(String),
    tool_version LowCardinality(String),
    policy LowCardinality(String),
    polling Bool,
    turn Nullable(UInt32),
    result_class LowCardinality(String),
    media Map(String, String),
    rule LowCardinality(String),
    rule_version LowCardinality(String),
    reason LowCardinality(String),
    verdict LowCardinality(String),
    mode LowCardinality(String),
    scope LowCardinality(String),
    measure LowCardinality(String),
    threshold Nullable(Decimal(38, 18)),
    observed Nullable(Decimal(38, 18)),
    unknown_calls Nullable(UInt32),
    input_tokens Nullable(UInt32),
    output_tokens Nullable(UInt32),
    cache_read_tokens Nullable(UInt32),
    cache_write_tokens Nullable(UInt32),
    reasoning_tokens Nullable(UInt32),
    units Map(String, UInt32),
    service_tier LowCardinality(String),
    reported_cost_usd Nullable(Decimal(38, 18)),
    estimated_cost_usd Nullable(Decimal(38, 18)),
    price_table_version LowCardinality(String),
    attributes Map(String, String),
    input_excerpt String,
    output_excerpt String,
    reasoning_excerpt String,
    error_message String,
    dropped_events Nullable(UInt32),
    dropped_usage Nullable(UInt32),
    dropped_fields Nullable(UInt32),
    incidental Bool,
    priced_tool Bool,
    written_at DateTime64(6, 'UTC') MATERIALIZED now64(6)
) ENGINE = ${engine}
-- A clock that runs ahead must not put an event beyond the reach of retention.
PARTITION BY toYYYYMM(least(time, received_at))
ORDER BY (tenant_hash, run_id, event_id)
SETTINGS ${settings};

CREATE TABLE IF NOT EXISTS run_rows (
    tenant_hash LowCardinality(String),
    run_id String,
    version UInt64,
    deleted UInt8,
    name LowCardinality(String),
    subject_hash String,
    trace_id String,
    request_id String,
    conversation_id String,
    parent_run_id String,
    profile LowCardinality(String),
    release LowCardinality(String),
    prompt_version LowCardinality(String),
    toolset_version LowCardinality(String),
    model_version LowCardinality(String),
    started_at DateTime64(6, 'UTC'),
    last_event_at DateTime64(6, 'UTC'),
    received_at DateTime64(6, 'UTC'),
    status LowCardinality(String),
    error_code LowCardinality(String),
    stop_reason LowCardinality(String),
    steps UInt32,
    model_calls UInt32,
    tool_calls UInt32,
    failed_tool_calls UInt32,
    retries UInt32,
    open_calls UInt32,
    missing_spans UInt32,
    calls_without_usage UInt32,
    unpriced_calls UInt32,
    input_tokens UInt64,
    output_tokens UInt64,
    cost_usd Decimal(38, 18),
    loop Bool,
    dropped_events UInt64,
    dropped_usage UInt64,
    dropped_fields UInt64,
    incidental Bool
) ENGINE = ${engine}(version)
ORDER BY (tenant_hash, run_id)
SETTINGS ${settings};

CREATE TABLE IF NOT EXISTS ledger_rows (
    tenant_hash LowCardinality(String),
    key String,
    version UInt64,
    deleted UInt8,
    run_id String,
    span_id String,
    time DateTime64(6, 'UTC'),
    kind LowCardinality(String),
    name LowCardinality(String),
    provider LowCardinality(String),
    state LowCardinality(String),
    retry Bool,
    usage LowCardinality(String),
    input_tokens UInt32,
    output_tokens UInt32,
    cache_read_tokens UInt32,
    cache_write_tokens UInt32,
    reasoning_tokens UInt32,
    dropped_usage UInt32,
    units Map(String, UInt32),
    service_tier LowCardinality(String),
    amount Nullable(Decimal(38, 18)),
    source LowCardinality(String),
    price_table_version LowCardinality(String),
    foreign_currency LowCardinality(String),
    foreign_amount Nullable(Decimal(38, 18)),
    estimated Bool,
    incidental Bool,
    INDEX by_incidental incidental TYPE minmax,
    INDEX by_run run_id TYPE bloom_filter(0.001)
) ENGINE = ${engine}(version)
ORDER BY (tenant_hash, key)
SETTINGS ${settings};

CREATE TABLE IF NOT EXISTS finding_rows (
    tenant_hash LowCardinality(String),
    run_id String,
    rule LowCardinality(String),
    key String,
    version UInt64,
    deleted UInt8,
    mode LowCardinality(String),
    time DateTime64(6, 'UTC'),
    evidence String,
    wasted_from Int64,
    wasted_until Int64
) ENGINE = ${engine}(version)
ORDER BY (tenant_hash, run_id, rule, key)
SETTINGS ${settings};

CREATE TABLE IF NOT EXISTS score_rows (
    tenant_hash LowCardinality(String),
    run_id String,
    source LowCardinality(String),
    name LowCardinality(String),
    time DateTime64(6, 'UTC'),
    value Nullable(Float64),
    label LowCardinality(String)
) ENGINE = ${engine}(time)
ORDER BY (tenant_hash, run_id, source, name)
SETTINGS ${settings};

CREATE TABLE IF NOT EXISTS dead_letters (
    time DateTime64(6, 'UTC'),
    source String,
    line UInt32,
    field LowCardinality(String),
    reason LowCardinality(String)
) ENGINE = ${engine}
ORDER BY (source, line)
SETTINGS ${settings};

-- Tokens, tenants' names and whatever else `serve` keeps: one JSON value for each kind and key.
CREATE TABLE IF NOT EXISTS control (
    kind LowCardinality(String),
    key String,
    version UInt64,
    value String
) ENGINE = ${engine}(version)
ORDER BY (kind, key)
SETTINGS ${settings};

CREATE TABLE IF NOT EXISTS audit_log (
    time DateTime64(6, 'UTC'),
    id String,
    actor String,
    action LowCardinality(String),
    tenant_hash LowCardinality(String),
    detail String
) ENGINE = ${engine}
ORDER BY (time, id)
SETTINGS ${settings};

-- A provider's day: its `cost` and `usage` reports and their `result`. Each is one JSON array, so that a
-- corrected export replaces the day whole.
CREATE TABLE IF NOT EXISTS reconciliation_days (
    provider LowCardinality(String),
    day Date,
    part LowCardinality(String),
    version UInt64,
    value String
) ENGINE = ${engine}(version)
ORDER BY (day, provider, part)
SETTINGS ${settings};

CREATE TABLE IF NOT EXISTS review_rows (
    tenant_hash LowCardinality(String),
    run_id String,
    finding_id String,
    version UInt64,
    rule LowCardinality(String),
    verdict LowCardinality(String),
    reviewer String,
    time DateTime64(6, 'UTC')
) ENGINE = ${engine}(version)
ORDER BY (tenant_hash, run_id, finding_id)
SETTINGS ${settings};
