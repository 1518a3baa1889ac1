<!-- System logs are unbounded by default, and query texts name runs and tenants. Keep one, briefly. -->
<clickhouse>
  <logger>
    <level>warning</level>
    <size>20M</size>
    <count>3</count>
  </logger>
  <part_log>
    <ttl>event_date + INTERVAL 3 DAY DELETE</ttl>
  </part_log>
  <aggregated_zookeeper_log remove="1"/>
  <asynchronous_insert_log remove="1"/>
  <asynchronous_metric_log remove="1"/>
  <background_schedule_pool_log remove="1"/>
  <blob_storage_log remove="1"/>
  <error_log remove="1"/>
  <latency_log remove="1"/>
  <metric_log remove="1"/>
  <opentelemetry_span_log remove="1"/>
  <processors_profile_log remove="1"/>
  <query_log remove="1"/>
  <query_metric_log remove="1"/>
  <query_thread_log remove="1"/>
  <query_views_log remove="1"/>
  <text_log remove="1"/>
  <trace_log remove="1"/>
</clickhouse>
