%% erl -run known main MODE MILLISECONDS: runs a known stack. The process is named `started` meanwhile.
-module(known).
-export([main/1, plain/0, deep/0, native/0, calls/0, churn/0]).

now_ms() -> element(1, statistics(runtime)).

spin(0, Sum) -> Sum; spin(N, Sum) -> spin(N - 1, (Sum + N) rem 7). % spin
weigh(N) -> spin(N, 0) + 1. % method
outer() -> weigh(200000) + 1. % outer
plain() -> outer() + 1. % plain

repeat(Mode, Deadline) ->
    ?MODULE:Mode(), % repeat
    case now_ms() < Deadline of
        true -> repeat(Mode, Deadline);
        false -> ok
    end.

recurse(0) -> plain() + 1; recurse(Depth) -> recurse(Depth - 1) + 1. % recurse
deep() -> recurse(3000) + 1. % deep

hash(Binary) -> erlang:adler32(Binary) + 1. % hash
native() -> hash(get(zeros)) + 1. % native

leaf(Side) -> Side * Side.
area(Side) -> leaf(Side) + 1.
sum(0, Sum) -> Sum;
sum(Side, Sum) -> sum(Side - 1, Sum + area(Side) rem 7).
calls() -> sum(100000, 0) + 1.

%% Each module is purged, and one of the other name gets its addresses.
compiled(Name) ->
    Call = {call, 1, {var, 1, 'F'}, []},
    Function = {function, 1, run, 1, [{clause, 1, [{var, 1, 'F'}], [], [Call, {atom, 1, ok}]}]},
    Forms = [{attribute, 1, module, Name}, {attribute, 1, export, [{run, 1}]}, Function],
    {ok, Name, Code} = compile:forms(Forms),
    Code.
define(Name) ->
    {module, Name} = erlang:load_module(Name, get(Name)),
    Name:run(fun() -> spin(1000000, 0) end),
    erlang:delete_module(Name),
    erlang:purge_module(Name).
even() -> define('Even'), ok.
odd() -> define('Oddd'), ok.
churn() -> even(), odd(), ok.

run(Mode, Milliseconds) ->
    file:write_file("/proc/self/comm", "started"),
    repeat(Mode, now_ms() + Milliseconds), % run
    file:write_file("/proc/self/comm", "ended").

main([Mode, Milliseconds]) ->
    put(zeros, binary:copy(<<0>>, 4000000)),
    [put(Name, compiled(Name)) || Mode == "churn", Name <- ['Even', 'Oddd']],
    repeat(list_to_atom(Mode), now_ms() + 300),
    run(list_to_atom(Mode), list_to_integer(Milliseconds)), % start
    halt().
