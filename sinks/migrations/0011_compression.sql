-- Most of a row is random hex, which LZ4 cannot shrink and ZSTD halves. Older parts follow as they merge.
ALTER TABLE event_rows MODIFY SETTING default_compression_codec = 'ZSTD(1)';
ALTER TABLE run_rows MODIFY SETTING default_compression_codec = 'ZSTD(1)';
ALTER TABLE ledger_rows MODIFY SETTING default_compression_codec = 'ZSTD(1)';
ALTER TABLE finding_rows MODIFY SETTING default_compression_codec = 'ZSTD(1)';
