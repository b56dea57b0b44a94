# Works for a second in a known function. The process is named `started` meanwhile.
defmodule Shop.Cart do
  def spin(0), do: 0
  def spin(n), do: spin(n - 1)
  def total(n), do: spin(n) + 1 # total
end

File.write("/proc/self/comm", "started")
Shop.Cart.total(300_000_000)
File.write("/proc/self/comm", "ended")
