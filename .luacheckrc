-- Redis runs Lua 5.1, and gives a script no files, no system and no globals of its own.
std = 'lua51'
not_globals = {'debug', 'dofile', 'io', 'loadfile', 'module', 'os', 'package', 'print'}
read_globals = {
  'ARGV',
  'KEYS',
  cjson = {fields = {'decode', 'encode', 'null'}},
  cmsgpack = {fields = {'pack', 'unpack'}},
  redis = {fields = {'call', 'error_reply'}},
}
max_line_length = 120
