import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.text.ParseException;
import java.util.Date;
import java.util.TimeZone;
import org.quartz.CronExpression;

/** For each line "SECOND EXPRESSION", prints Quartz's next firings after that second, in UTC. */
class Quartz {
    public static void main(String[] arguments) throws Exception {
        TimeZone.setDefault(TimeZone.getTimeZone("UTC"));
        int count = Integer.parseInt(arguments[0]);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] parts = line.split(" ", 2);
            StringBuilder firings = new StringBuilder();
            try {
                CronExpression expression = new CronExpression(parts[1]);
                Date time = new Date(Long.parseLong(parts[0]) * 1000);
                for (int n = 0; n < count && (time = expression.getNextValidTimeAfter(time)) != null; n++) {
                    firings.append(time.getTime() / 1000).append(' ');
                }
            } catch (ParseException refusal) {
                firings.append(refusal.getMessage());
            }
            System.out.println(firings);
        }
    }
}
