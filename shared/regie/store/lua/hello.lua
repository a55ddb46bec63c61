-- Stamps a new store with its format. Like every script, it refuses a store in a newer one.

call('SET', KEY.format, FORMAT, 'NX')
return true
