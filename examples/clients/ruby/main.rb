# The read path and the lock with redis-rb: `ruby main.rb get 42`, `ruby main.rb buy 42`.
require "redis"
require "securerandom"

# The block returns nil for a row that does not exist. WAIT blocks the connection, so give each
# thread its own, and keep WAIT under the client's read timeout.
def get_or_load(redis, key, &load)
  status, value, token = redis.call("CACHE.GETORLOAD", key, "EX", 60, "STALE", 30_000, "WAIT", 1000)
  case status
  when "hit", "stale" then value
  when "absent" then nil
  when "load" then reload(redis, key, token, &load)
  when "refresh"
    begin
      reload(redis, key, token, &load)
    rescue StandardError
      value
    end
  else raise "#{key} is #{status}" # busy or unavailable: answer 503, and do not go to the database.
  end
end

def reload(redis, key, token)
  row = yield
rescue StandardError
  redis.call("CACHE.FAIL", key, token)
  raise
else
  row.nil? ? redis.call("CACHE.ABSENT", key, token) : redis.call("CACHE.FILL", key, token, row)
  row
end

def with_lock(redis, key)
  owner = SecureRandom.uuid # Makes it safe for the client to send ACQUIRE again.
  _, fence = redis.call("LOCK.ACQUIRE", key, "EX", 10, "OWNER", owner, "WAIT", 1000)
  raise "#{key} is busy" unless fence

  begin
    yield fence
  ensure
    raise "#{key} was lost" if redis.call("LOCK.RELEASE", key, owner).zero?
  end
end

# Stands in for the database.
def find_product(id)
  raise "the query failed" unless id.match?(/\A\d+\z/)

  "teapot" if id == "42"
end

redis = Redis.new(url: ENV.fetch("REDIS_URL", "redis://127.0.0.1:6379"), timeout: 5)
case ARGV
in ["get", id] then puts get_or_load(redis, "product:#{id}") { find_product(id) } || "no such product"
in ["buy", id] then with_lock(redis, "lock:#{id}") { |fence| puts "bought with fence #{fence}" }
else abort "usage: get|buy ID"
end
