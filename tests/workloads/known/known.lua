-- known.lua MODE MILLISECONDS: runs a known stack. The process is named `started` meanwhile.
local ffi = require("ffi")
ffi.cdef("void *memchr(const void *, int, size_t); int pause(void);")

local function spin()
    local sum = 0; for i = 1, 200000 do sum = (sum + i) % 7 end; return sum -- spin
end

local Cart = {}
function Cart:size() return spin() + 1 end -- method
function Cart.outer() return Cart:size() + 1 end -- outer

local modes = {}
local function again(mode, milliseconds)
    local deadline = os.clock() + milliseconds / 1000
    while os.clock() < deadline do modes[mode]() end -- repeat
end

function modes.plain() return Cart.outer() + 1 end -- plain
local function recurse(depth) return 1 + (depth > 0 and recurse(depth - 1) or modes.plain()) end -- recurse
function modes.deep() return recurse(300) + 1 end -- deep
local function replace(...) return pcall(modes.plain, ...) and "" end -- replace
function modes.native() return ("a"):gsub("a", replace) .. "" end -- native

local text = ("a"):rep(10000)
local function shout(word) return word:upper() end
function modes.builtin() return text:gsub("a+", shout) .. text:upper() end -- builtin

local zeros = ffi.new("char[?]", 100000)
local function search()
    for _ = 1, 1000 do ffi.C.memchr(zeros, 1, 100000) end -- search
end
function modes.ffi() search() end -- ffi

local function leaf(side) return side % 3 == 0 and side * side or side end
local function area(side) return leaf(side) + 1 end
local function sum()
    local all = 0
    for side = 1, 10000 do all = all + area(side) end
    return all
end
function modes.calls() return sum() + 1 end

-- Each chunk and its traces are freed, and one of the other name gets their addresses.
local function define(name)
    load("local sum = 0; for i = 1, 200000 do sum = (sum + i) % 7 end", "=" .. name)()
    jit.flush()
    collectgarbage()
end
local function even() define("Even") end
local function odd() define("Oddd") end
function modes.churn() even(); odd() end

function modes.stuck()
    print("ready")
    io.stdout:flush()
    ffi.C.pause() -- stuck
end

local function rename(name)
    local file = io.open("/proc/self/comm", "w")
    file:write(name)
    file:close()
end

local function run(mode, milliseconds)
    rename("started")
    again(mode, milliseconds) -- run
    rename("ended")
end

local mode, milliseconds = ...
again(modes[mode] and mode ~= "stuck" and mode or "plain", 300)
if mode == "coroutine" then
    coroutine.wrap(run)("plain", milliseconds) -- start
else
    run(mode, milliseconds) -- start
end
