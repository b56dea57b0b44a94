# known.rb MODE MILLISECONDS: runs a known stack. The process is named `started` meanwhile.

def now = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID, :millisecond)

def spin = (i = 0; i += 1 while i < 20_000 && [i].size) # spin

module Shop
  class Cart
    def größe = spin # method
    def self.outer = new.größe # outer
  end
end

def repeat(mode)
  deadline = now + $milliseconds
  __send__(mode) while now < deadline # repeat
end

def plain = Shop::Cart.outer # plain
def recurse(depth) = depth.zero? ? plain : recurse(depth - 1) # recurse
def deep = recurse(300) # deep

def native
  [1].each_index { plain } # native
end

def leaf(side) = side * side
def area(side) = leaf(side) + 1
def sum = (1..100).sum { |side| area(side) }
def calls = sum

# Each method is freed, and one of the other name gets its addresses.
def define(name)
  Object.class_eval("def #{name} = 10.times { spin }", "churn.rb")
  __send__(name)
  Object.remove_method(name)
  GC.start(full_mark: false)
end

def even = define("Even")
def odd = define("Oddd")
def churn = [even, odd]

def stuck
  puts "ready"
  $stdout.flush
  sleep # stuck
end

def run(mode)
  File.write("/proc/self/comm", "started")
  repeat(mode) # run
  File.write("/proc/self/comm", "ended")
end

mode = ARGV[0]
$milliseconds = 300
repeat(%w[thread fiber fork stuck].include?(mode) ? "plain" : mode)
$milliseconds = ARGV[1].to_i
case mode
when "thread" then Thread.new { run("plain") }.join # start
when "fiber" then Fiber.new { run("plain") }.resume # start
when "fork" then Process.wait(fork { run("plain") }) # start
else run(mode) # start
end
